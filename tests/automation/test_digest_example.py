from tests.test_examples import demo


def test_the_digest_story_lets_nothing_pile_up_or_fail_unnoticed():
    output = demo("digest", 13)
    assert output.count("1 failed, 8 succeeded, 2 waiting for approval, 2 waiting for connection") == 5
    for line in [
        "\n4 waits are open.",
        "\n2 users were sent a link",
        "digest-user0000 is paused. 5 firings in a row failed.",
        "1 failed, 12 succeeded\n",
        "\n44 digests, 44 of them to their own user; 2 replies.",
    ]:
        assert line in output
