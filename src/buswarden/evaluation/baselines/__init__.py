"""What `benchmark` sets beside the methods: simple rules, and the LiPar paper's networks."""
