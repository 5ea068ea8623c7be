"""`python -m bandwise` is the `bandwise` command."""

from bandwise._cli import launch

if __name__ == "__main__":
    launch()
