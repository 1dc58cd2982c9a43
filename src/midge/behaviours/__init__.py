"""The behaviours that come with midge. Each is a directory such as a user can write."""
