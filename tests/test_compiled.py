import pickle

from plaintree.model.tree import breadth_first


def test_a_kernel_is_pickled_by_name_so_that_a_worker_finds_it_compiled():
    assert pickle.loads(pickled := pickle.dumps(breadth_first)) is breadth_first
    assert len(pickled) < 150
