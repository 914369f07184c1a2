#!/bin/sh
# Plots a SQL result as sales.png, using two Python cells that share a variable.
# Needs the target from ../data/writ.yaml, and matplotlib on the host or in a template:
#   writ template build --name plots --allow pypi --setup 'python3 -m pip install --user matplotlib'
#   sh run.sh --template plots
set -eu
here=$(dirname "$0")
field() { node -p "JSON.parse(fs.readFileSync(0)).$1"; }

writ env create --name sales --persistence ephemeral "$@" >/dev/null
trap 'writ env destroy sales >/dev/null' EXIT

# The sandbox gets the rows as an artifact URI, so it never sees the database credentials.
rows=$(writ submit "$here/query.yaml" | field result.uri)
writ submit - >/dev/null <<END
actionType: files
environment: { id: sales }
actionPayload: { op: write, path: sales.csv, content: { uri: "$rows" } }
END

echo "Months: $(writ submit "$here/load.yaml" | field result.value)"
drawn=$(writ submit "$here/draw.yaml")
echo "Best: $(printf %s "$drawn" | field result.value)"
writ artifact get "$(printf %s "$drawn" | field 'artifacts[0].uri')" >sales.png
