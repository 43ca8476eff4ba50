"""The table of simulated waveforms."""

from .ble import BLE
from .fsk import FSK
from .lora import LORA
from .mode_s import MODE_S
from .ook import OOK
from .single_carrier import QAM16, QPSK
from .wifi import WIFI
from .zigbee import ZIGBEE

WAVEFORMS = {
    "qpsk": QPSK,
    "wifi": WIFI,
    "zigbee": ZIGBEE,
    "ble": BLE,
    "lora": LORA,
    "16qam": QAM16,
    "mode-s": MODE_S,
    "ook": OOK,
    "fsk": FSK,
}
