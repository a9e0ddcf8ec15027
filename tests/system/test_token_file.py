import pytest

from recallwatch.config.tokens import with_file_token
from recallwatch.core.errors import Invalid
from recallwatch.settings import Settings


def test_no_token_is_generated_for_a_server_that_has_one_or_is_meant_to_be_open(tmp_path):
    (tmp_path / "config").write_text("tokens: [{token: t, rights: [read]}]")
    for given in {"token": "t"}, {"config": tmp_path / "config"}, {"allow_open": True}:
        settings = Settings(token_file=tmp_path / "token", **given)
        assert with_file_token(settings) == settings
    assert not (tmp_path / "token").exists()


@pytest.mark.parametrize("name", ["empty", "missing/token"])
def test_an_unusable_file_does_not_leave_the_server_open(tmp_path, name):
    (tmp_path / "empty").touch()
    with pytest.raises(Invalid, match="RECALLWATCH_TOKEN_FILE"):
        with_file_token(Settings(token_file=tmp_path / name))
