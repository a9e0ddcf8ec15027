from benchmarks.interfaces.rows import coverage_errors
from recallwatch import Client


def test_the_benchmark_names_every_route_command_and_client_method():
    assert coverage_errors() == []


def test_a_new_client_method_fails_the_benchmark(monkeypatch):
    monkeypatch.setattr(Client, "forecast", None, raising=False)
    assert coverage_errors() == ["The call `forecast` has no row, and no reason in NOT_TIMED."]
