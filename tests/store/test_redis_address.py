import pytest

from recallwatch.core.errors import Invalid
from recallwatch.store.redis.address import parse_address


@pytest.mark.parametrize(
    ("url", "kind", "places", "database"),
    [
        ("redis://cache", "single", [("cache", 6379)], 0),
        ("rediss://[::1]:7000/3", "single", [("::1", 7000)], 3),
        ("unix:///run/my%20redis.sock?db=2", "single", [("/run/my redis.sock", 0)], 2),
        ("redis+cluster://a:7000,[::1]:7001,c", "cluster", [("a", 7000), ("::1", 7001), ("c", 6379)], 0),
        ("redis+sentinel://a,b:5000/main/4", "sentinel", [("a", 26379), ("b", 5000)], 4),
    ],
)
def test_each_form_of_url_is_read(url, kind, places, database):
    address = parse_address(url)
    assert (address.kind, list(address.places), address.login["db"]) == (kind, places, database)


def test_sentinels_and_servers_have_their_own_logins_and_share_tls():
    address = parse_address("rediss+sentinel://me:a%40b@host/main?sentinel_password=other+1&ssl_cert_reqs=none")
    assert (address.login["username"], address.login["password"]) == ("me", "a@b")
    assert address.sentinel_login["password"] == "other+1"
    assert address.login["ssl_cert_reqs"] == address.sentinel_login["ssl_cert_reqs"] == "none"
    assert "a@b" not in repr(address) and "other" not in repr(address)


@pytest.mark.parametrize(
    ("url", "mend"),
    [
        ("http://:hunter2@host", "must start with"),
        ("hunter2", "must start with"),
        ("redis://:hunter2", "port number"),
        ("redis://:hunter2@host:99999", "port number"),
        ("redis://user:hunter2/x@host", "Percent-encode"),
        ("redis://user:12/hunter2@host", "Percent-encode"),
        ("redis://user:12?hunter2=1@host", "Percent-encode"),
        ("redis://user:12#hunter2@host", "Percent-encode"),
        ("redis://:hunter2@a..b", "needs a host"),
        ("redis://:hunter2@a,b", "redis+cluster://"),
        ("redis://:hunter2@host?ssl_ca_certs=x", "unknown option"),
        ("rediss://:hunter2@host?ssl_cert_reqs=maybe", "required or none"),
        ("rediss://:hunter2@host?ssl_ca_certs=/missing.pem", "ssl_ca_certs that cannot be used. No such file"),
        ("rediss://:hunter2@host?ssl_certfile=/dev/null", "as PEM"),
        ("rediss://:hunter2@host?ssl_keyfile=key.pem", "needs the ssl_certfile"),
        ("redis+sentinel://user:12/hunter2@host", "Percent-encode"),
        ("redis+cluster://:hunter2@host/1", "only database 0"),
        ("redis+sentinel://:hunter2@host", "name the service"),
        ("unix://relative/hunter2", "absolute path"),
    ],
)
def test_a_wrong_url_names_the_mend_and_never_the_password(url, mend):
    with pytest.raises(Invalid) as refusal:
        parse_address(url)
    assert mend in refusal.value.detail
    assert "hunter2" not in refusal.value.detail
