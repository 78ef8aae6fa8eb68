from tests.harness.arcade import problem


def test_deleting_a_user_revokes_their_grants_at_arcade_or_says_why_not(covey, outside, user):
    async def refuse(_):
        return problem(403, "Not for this key")

    api = outside.arcade
    api.granted |= {(name, f"scope{n}") for name in (user, f"acme/{user}") for n in range(70)}
    others, api.instead = {grant for grant in api.granted if grant[0] != user}, [refuse]
    covey.client.create_session(user=user)
    deleted = covey.client.delete_user(user)
    assert (deleted.sessions, deleted.arcade_error) == (1, "HTTP 403: Not for this key")
    assert (covey.client.delete_user(user).arcade_error, api.granted) == (None, others)
