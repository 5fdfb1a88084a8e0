"""One module a suite, each with `rows(setup)`, which must be cheap: a row is built when it runs."""
