"""What we serve over HTTP: Darknet's streams, and the detection server. It needs the extra `serve`."""
