"""Publication of verdicts, events and readings to an MQTT broker."""
