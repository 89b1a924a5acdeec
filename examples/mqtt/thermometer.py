#!/usr/bin/python3
"""A thermometer that reports over MQTT: thermometer.py ROOM DEGREES...

Each reading is retained, so whoever subscribes later sees the last. Its will says so if it breaks off.
"""
import os
import sys

import paho.mqtt.client as mqtt

room, *readings = sys.argv[1:]
client = mqtt.Client(f"thermometer-{room}", protocol=mqtt.MQTTv5)
client.will_set(f"rooms/{room}/temperature", "unknown", qos=1, retain=True)
client.connect("127.0.0.1", int(os.environ.get("MQTT_PORT", 1883)))
client.loop_start()
for degrees in readings:
    # The acknowledgement comes when the reading is on disk.
    client.publish(f"rooms/{room}/temperature", f"{degrees} °C", qos=1, retain=True).wait_for_publish()
    print(f"{room}: {degrees} °C")
client.disconnect()
client.loop_stop()
