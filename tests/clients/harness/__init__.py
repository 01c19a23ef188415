"""What the client tests are built from: a gateway, a mock provider and the official SDKs.

Nothing here shares code with the gateway, so the two cannot agree on a mistake.
"""
