"""Any model of a few normal projections: a spectrum, rank r, a link, a loss, momentum or a random start."""
