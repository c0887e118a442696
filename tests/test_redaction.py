import pytest

from valle.redaction import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("key is s3cr3t-value.", "key is ***."),
        ("http://me:pa/ss@host:5000/x", "http://***@host:5000/x"),
        (
            "+    secret_access_key = abc\n+    url = s3://b",
            "+    secret_access_key = ***\n+    url = s3://b",
        ),
        ("https://ghp_abc@host/repo", "https://***@host/repo"),
        ("sse_customer_key = abc", "sse_customer_key = ***"),
        ("access_key_id = abc", "access_key_id = ***"),
        ("export HF_TOKEN=abc", "export HF_TOKEN=***"),
        ("f(x, password='abcdefgh')", "f(x, password='***')"),
        ('x = {"api-key": "abcdefgh"}', 'x = {"api-key": "***"}'),
        ('os.environ["HF_TOKEN"] = "abcdefgh"', 'os.environ["HF_TOKEN"] = "***"'),
        ("Authorization: Bearer abcdefghijklmnop", "Authorization: Bearer ***"),
        ("https://host/a?b=c&X-Amz-Signature=abc&d", "https://host/a?b=c&X-Amz-Signature=***&d"),
    ],
)
def test_secrets_are_masked(monkeypatch, text, shown):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cr3t-value")
    assert redact(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "  pack_tokens: 2400",
        "ask_passphrase = true",
        "models:/valle@champion",
        "http://127.0.0.1:5000/#/models/a@b",
    ],
)
def test_the_rest_stays(text):
    assert redact(text) == text
