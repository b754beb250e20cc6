"""Follows docs/guide.md on a private PostgreSQL, with shorter recordings and more audits."""
import os
import re
import shutil

import pytest
from harness import BUILD, TRACEBPF
from test_docs import FENCED, PAGES, commands, table_of
from test_presets import Postgres

pytestmark = pytest.mark.host

QUICKER = {"-d 20s": "-d 2s", "--interval 10s": "-d 1s", "-R 1 ": "-R 8 ", "sudo ": ""}


def test_the_guide_leads_to_the_audit(lab):
    Postgres(lab)
    (lab.folder / "build").mkdir()
    for program in TRACEBPF, BUILD / "demo":
        shutil.copy(program, lab.folder / "build")
    scripts = [body for language, body in FENCED.findall(PAGES["guide.md"].read_text())
               if language == "sql"]
    for name, script in zip(("audit.sql", "mended.sql"), scripts, strict=True):
        (lab.folder / name).write_text(script)
    data = str(lab.folder / "data")
    env = {"PATH": f"{lab.folder}/build:{lab.folder}/bin:{os.environ['PATH']}",
           "PGDATA": data, "PGHOST": data, "PGUSER": "root", "PGDATABASE": "postgres"}
    jobs, outputs = [], []

    for line, shown in commands("guide.md"):
        for slow, quick in QUICKER.items():
            line = line.replace(slow, quick)
        if line.endswith(" &"):
            jobs.append(lab.start("sh", "-c", f"exec {line[:-2]}", env=env))
        elif line.startswith("kill %"):
            jobs[int(line[-1]) - 1].terminate()
        elif line.startswith("PG="):
            env["PG"] = lab.run("sh", "-c", f"{line}; printf %s $PG", env=env).stdout
        else:
            run = lab.run("sh", "-c", f"exec {line} 2>&1", env=env)
            assert run.returncode == 0, f"{line}\n{run.stdout}"
            outputs.append(run.stdout)
            if " --why " in line and table_of(shown):
                assert table_of(run.stdout)[1] >= table_of(shown)[1]

    everything = "".join(outputs)
    assert 'was running "SELECT count(DISTINCT abalance) FROM pgbench_accounts;"' in everything
    assert re.search(r"(?m)^Dump 1, trigger lock wait>20ms", everything)
    assert all((lab.folder / name).exists() for name in ("before.html", "slowest.pftrace"))
