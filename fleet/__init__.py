from fleet import moved

moved.install()
