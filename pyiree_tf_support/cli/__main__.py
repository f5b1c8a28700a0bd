from pyiree_tf_support.cli.main import run

if __name__ == "__main__":
  run()
