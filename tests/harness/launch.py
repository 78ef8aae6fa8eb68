import os
import signal
import sys


def run_command(arguments, folder, environment, paths):
    os.dup2(os.open(paths[0], os.O_RDONLY), 0)
    sys.stdin = open(0)  # noqa: SIM115
    run_covey(arguments, folder, environment, *paths[1:])


def run_covey(arguments, folder, environment, log_path, error_path=None):
    from covey_cli.main import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, path in ((1, log_path), (2, error_path or log_path)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = ["covey", *arguments]
    main()
