"""The runtimes that a `.tflite` ships on, other than this LiteRT on the CPU."""
