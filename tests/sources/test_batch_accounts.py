def test_the_same_rows_for_another_account_are_another_batch_and_leave_the_first_alone(covey, user):
    def submit(account):
        return covey.client.submit_batch(["go"], agent="mailer", user=user, accounts={"mail": account}, reattach=True)

    work, home = submit("work"), submit("home")
    assert covey.client.batch(work.id).status != "cancelled"
    assert (submit("work").id, submit("home").id) == (work.id, home.id)
