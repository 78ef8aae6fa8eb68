from tests.harness.project import fan_out, steps


def test_a_rule_for_execute_tool_holds_where_there_is_no_gateway(covey, model, marks):
    effect = marks()
    parent, child = (
        steps(fan_out("task", agent="reader", forbidden_tools=["execute_tool"])),
        steps(effect.call("effect")),
    )
    model.script = lambda request: (child if request.prompt == "task" else parent)(request)
    assert ("effect is forbidden" in covey.client.run("go").output, effect.pids) == (True, [])
