"""The rewrites of a script's syntax tree. They add no lines and move none.

A tool call blocks and returns a plain value. Models also write it where asyncio expects an awaitable,
so in those places the call is started instead, and plain values are accepted:

    await f(x)                 ->  await HELPERS.awaitable(HELPERS.starter(f)(x))
    gather(*[f(x) for x in y]) ->  HELPERS.scheduler(gather)(*[HELPERS.starter(f)(x) for x in y])

The helpers, in awaiting.py, decide at run time, so they leave other functions of these names alone.
"""

import ast

HELPERS = "__codemode__"
SCHEDULERS_OF_ONE = {"create_task", "ensure_future", "run", "run_until_complete", "shield", "wait_for"}
SCHEDULERS_OF_MANY = {"as_completed", "wait"}
_SCHEDULERS = {"gather", *SCHEDULERS_OF_ONE, *SCHEDULERS_OF_MANY}


def overlap_tool_calls(tree: ast.Module) -> None:
    nodes = list(ast.walk(tree))
    renamed = {node.asname: node.name for node in nodes if isinstance(node, ast.alias) and node.asname}
    scheduling = [
        node
        for node in nodes
        if isinstance(node, ast.Call) and node.args and _scheduler_name(node.func, renamed) in _SCHEDULERS
    ]
    for call in scheduling:
        for argument in call.args:
            _start_calls(argument)
        call.func = helper("scheduler", call.func)
    for node in nodes:
        if isinstance(node, ast.Await):
            _start_calls(node.value, containers=False)
            node.value = helper("awaitable", node.value)


def keep_final_expression(tree: ast.Module) -> None:
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        last.value = helper("keep", last.value)


def note_assignments_to_result(tree: ast.Module) -> None:
    """Tell `result = x` from a `result` left by an earlier step, even where both hold the same object."""
    pending: list[ast.AST] = [tree]
    for scope in ast.walk(tree):
        if isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef) and any(
            isinstance(statement, ast.Global) and "result" in statement.names for statement in scope.body
        ):
            pending += scope.body
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = (name for target in targets for name in ast.walk(target) if isinstance(name, ast.Name))
            if any(name.id == "result" and isinstance(name.ctx, ast.Store) for name in names):
                node.value = helper("assigned", node.value)
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            pending.extend(ast.iter_child_nodes(node))


def _scheduler_name(function: ast.expr, renamed: dict[str, str]) -> str:
    match function:
        case ast.Name(id=name):
            return renamed.get(name, name)
        case ast.Attribute(value=ast.Subscript(), attr="run"):  # tools['x'].run(...)
            return ""
        case ast.Attribute(attr=name):
            return name
    return ""


def _start_calls(node: ast.expr, *, containers: bool = True) -> None:
    match node:
        case ast.Call():
            node.func = helper("starter", node.func)
        case ast.IfExp(body=body, orelse=orelse):
            _start_calls(body, containers=containers)
            _start_calls(orelse, containers=containers)
        case ast.Starred(value=inner) if not isinstance(inner, ast.Call):
            _start_calls(inner)
        case ast.ListComp(elt=item) | ast.SetComp(elt=item) | ast.GeneratorExp(elt=item) if containers:
            _start_calls(item, containers=False)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items) if containers:
            for item in items:
                _start_calls(item, containers=False)


def helper(name: str, argument: ast.expr) -> ast.expr:
    """A call of one of the helpers, in the place of its argument."""
    helpers = ast.copy_location(ast.Name(HELPERS, ast.Load()), argument)
    function = ast.copy_location(ast.Attribute(helpers, name, ast.Load()), argument)
    return ast.copy_location(ast.Call(function, [argument], []), argument)
