import pytest

from tensorthaw.store.location import explained, shown


@pytest.mark.parametrize(
    ("url", "clean"),
    [
        ("s3://KEY:sec/ret+1@bucket/x", "s3://bucket/x"),
        ("s3://KEY:/secret@bucket/x", "s3://bucket/x"),
        ("https://me:p@ss@host:80/x?token=a/b", "https://host:80/x"),
        ("http://host:8080/a@b", "http://host:8080/a@b"),
        ("zip://a.csv::s3://KEY:sec/ret@bucket/x.zip", "zip://a.csv::s3://bucket/x.zip"),
    ],
)
def test_urls_are_shown_without_secrets(url, clean):
    assert shown(url) == clean


def test_an_error_that_quotes_part_of_a_password():
    error = explained(OSError('Invalid bucket name "KEY:sec"'), "s3://KEY:sec/ret@bucket/x", "read")
    assert "sec" not in str(error)
