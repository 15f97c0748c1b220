"""Push notifications, document retention, data export and erasure for a consumer app."""
