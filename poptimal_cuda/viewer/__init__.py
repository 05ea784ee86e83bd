"""`poptimal view`: the scene and its picks in a browser. Only `app` and `props` need viser."""
