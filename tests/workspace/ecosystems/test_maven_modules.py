"""Maven projects whose modules need more of each other than the `test` phase builds."""

import os

import pytest

from tests.workspace.ecosystems.projects import checked_out, needs
from tests.workspace.ecosystems.test_jvm import SOURCES, module, pom

COPIES_JARS = """<build><plugins><plugin><artifactId>maven-dependency-plugin</artifactId>
    <version>3.6.1</version><executions><execution><phase>compile</phase>
    <goals><goal>copy-dependencies</goal></goals></execution></executions></plugin></plugins></build>
    </project>"""


@pytest.mark.slow
@pytest.mark.timeout(600)
@needs("mvn")
async def test_maven_packages_a_module_whose_jar_another_needs(workspace, tmp_path):
    modules = "<packaging>pom</packaging><modules><module>a</module><module>b</module></modules>"
    files = {path: text for path, text in SOURCES.items() if "ATest" not in path} | {
        "pom.xml": pom("all", modules),
        "a/pom.xml": module("a"),
        "b/pom.xml": module("b", "g:a:1").replace("</project>", COPIES_JARS),
    }
    async with checked_out(workspace, tmp_path, files, dict(os.environ)) as (checkout, run):
        result = await run()
        assert checkout.files.exists("b/target/dependency/a-1.jar")
    assert (result.tests, result.exit_code) == ({"p.BTest::passes": "passed"}, 0), result.output
