"""Each benchmark times infosweep beside a fair baseline in the same run. `make bench` runs them all."""
