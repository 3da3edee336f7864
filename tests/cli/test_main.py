import subprocess
import sys


def test_commands_without_weights_do_not_import_torch():
    modules = ", ".join(
        f"pipeline.cli.{m}" for m in ("submissions", "folders", "graphs", "hydra_commands")
    )
    script = f"import sys, {modules}; print({{'torch', 'pandas', 'matplotlib'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
