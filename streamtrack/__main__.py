from streamtrack.cli import script

script()
