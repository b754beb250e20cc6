"""The example for Go."""
import hashlib
import json
from collections import Counter

import pytest
from harness import BUILD, ROOT, TRACEBPF

pytestmark = [pytest.mark.host, pytest.mark.language]


def test_goroutines_have_async_spans_and_no_cgo_call_while_untraced(lab):
    built = lab.run("sh", "-c", 'cd "$0" && go build -buildvcs=false -o "$1"',
                    ROOT / "tools" / "examples" / "go", lab.folder / "digest",
                    env={"CGO_CFLAGS": f"-O2 -I{ROOT}/usdt", "GOCACHE": str(BUILD / "go")})
    assert built.returncode == 0, built.stderr
    (lab.folder / "data").write_bytes(bytes(1 << 20))
    command = "./digest", "missing", *["data"] * 50
    assert Counter(lab.run(*command).stdout.splitlines()) == {
        f"{hashlib.sha256(bytes(1 << 20)).hexdigest()}  data": 50, "0 cgo calls": 1}
    trace = lab.tracer("-o", "t.tbpf", "--", *command).wait().whole(2 * 152)
    assert Counter((span.name, span.flag) for span in trace.async_spans) == {
        ("file", None): 51, ("read", None): 51, ("hash", None): 50}
    run = lab.run(TRACEBPF, "explain", "t.tbpf", "file", "--where", "id=7", "-o", "json:-")
    (instance,) = json.loads(run.stdout)[0]["instances"]
    assert ["file", "hash"] in [step.get("path") for step in instance["steps"]]
