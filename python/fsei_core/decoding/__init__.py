"""Ids and readings from protocol decoders: running rtl_433 on bursts, and joining any decoder's messages to them."""
