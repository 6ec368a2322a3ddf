from patchmesh_workspace.ecosystems.record import Selection
from patchmesh_workspace.ecosystems.selection.go import select


async def test_a_package_with_set_up_code_runs_whole_unless_the_tests_are_known(workspace, repo):
    functions = "func init() {}\nfunc TestA(t *T) {}\nfunc TestB(t *T) {}\nfunc Example() {}\n"
    repo.commit({"go.mod": "module shop\n", "a_test.go": f"package shop\n{functions}"})
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        whole, named = [
            await select(checkout, "go test ./...", Selection(["a_test.go"], titles=titles))
            for titles in ([], ["TestB"])
        ]
    assert "-run" not in whole
    assert "'-run=^(Example|TestB)$'" in named
