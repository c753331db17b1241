"""Hands a mod's token and connection to whoever listens on `wire` in its data folder."""

import os
import select
import socket

host, player = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
player.connect(os.path.join(os.environ["HOME"], "wire"))
host.connect(os.environ["MOD_SOCKET"])
player.sendall(os.environ["MOD_TOKEN"].encode() + b"\n")
while True:
    ready = select.select([host, player], [], [])[0][0]
    if not (data := ready.recv(65536)):
        break
    (player if ready is host else host).sendall(data)
