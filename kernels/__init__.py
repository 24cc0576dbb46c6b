"""Every compiled loop: arrays in, arrays out. Nothing here is public or imports the API."""
