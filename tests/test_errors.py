from backtest import errors


def test_a_library_of_another_environment_is_not_the_users_code(workspace):
    files = [workspace / "own.py", workspace / "other/lib/site-packages/torch/nn.py", errors.__file__]
    assert [errors.is_users_file(str(file)) for file in files] == [True, False, False]
