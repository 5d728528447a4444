"""A job carries on only from the checkpoints of the same job."""

import numpy as np
import pytest
from support import assert_promise, correlated

import streampca


@pytest.mark.parametrize("run", [streampca.fit, streampca.summarize])
@pytest.mark.parametrize(
    "options", [({"columns": "0,1"}, {"columns": "2,3"}), ({"exclude": "0"}, {"exclude": "3"})]
)
def test_a_job_with_other_columns_does_not_resume(run, options, small_parts, tmp_path):
    data = correlated(4000, 4) * [1, 2, 30, 100]
    np.savetxt(source := tmp_path / "table.csv", data, delimiter=",")
    running = {"output": tmp_path / "output", "workers": 1, "checkpoint_seconds": 0}

    def interrupt(label, done, total):
        if done > 0.6 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(source, progress=interrupt, **running, **options[0])
    found = run(source, **running, **options[1])
    model = found if run is streampca.fit else streampca.fit(found)
    assert_promise(model, data[:, 2:] if "columns" in options[1] else data[:, :3])
