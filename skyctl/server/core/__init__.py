"""What the API, the dashboard and sign-in all build on."""
