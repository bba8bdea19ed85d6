from branchsweep.cli.main import main
from branchsweep.cli.torchrun import run_as_launched

run_as_launched(main)
