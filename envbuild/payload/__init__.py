"""Files that go into a build context. The Python ones run on the image's Python, 3.7 or newer."""
