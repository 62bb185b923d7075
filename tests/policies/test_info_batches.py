import copy
import inspect

import numpy as np
import pytest
import qlib.rl.trainer  # noqa: F401 (sets the patch off)
from tianshou.data import Batch


@pytest.mark.parametrize("infos", [[{}], [{}, {}], [{"a": 1}, {"a": 2, "b": {"c": 0.5}}], [Batch(a=1)], [1, 2], []])
def test_an_array_of_infos_makes_the_batch_that_tianshou_makes(infos):
    array, plain = np.empty(len(infos), object), Batch()
    for position, info in enumerate(infos):
        array[position] = info
    inspect.unwrap(Batch.__init__)(plain, array)
    assert repr(Batch(array)) == repr(plain)


def test_a_copy_has_its_own_structure_and_shares_the_arrays():
    class Own(Batch):
        pass

    for cls in (Batch, Own):
        batch = cls(x=np.zeros(2), inner={"y": np.ones(2), "empty": {}})
        copied = copy.copy(batch)
        assert (type(copied), repr(copied)) == (cls, repr(batch))
        assert copied.inner is not batch.inner
        assert copied.x is batch.x and copied.inner.y is batch.inner.y
