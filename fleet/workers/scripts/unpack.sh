# Unpacks the rest of a script whose Python wouldn't fit otherwise. The queue's own program shows that the image has Python.
python=$(command -v python3 || command -v python || sed -n '1s/^#!//p' "$(command -v "$program")")
$python -Ic 'import base64,pathlib,sys,zlib
parts=zlib.decompress(base64.b85decode(sys.argv[2])).split(bytes(1))
for name,text in zip(parts[::2],parts[1::2]):pathlib.Path(sys.argv[1],name.decode()).write_bytes(text)' "$state" "$archive" || exit
. "$state/start.sh"
