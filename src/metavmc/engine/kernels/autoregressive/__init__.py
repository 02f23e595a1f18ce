"""Drawing states from an autoregressive network, site by site."""
