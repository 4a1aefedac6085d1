# params.yaml as it is.
{}
