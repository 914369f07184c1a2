#!/bin/sh
# From a SQL result to a plot, in two Python cells that share a variable. It writes sales.png.
# It needs the target of ../data, and matplotlib: the host's, or a template's, as in
#   writ template build --name plots --allow pypi --setup 'python3 -m pip install --user matplotlib'
#   sh run.sh --template plots
set -eu
here=$(dirname "$0")
field() { node -p "JSON.parse(fs.readFileSync(0)).$1"; }

writ env create --name sales --persistence ephemeral "$@" >/dev/null
trap 'writ env destroy sales >/dev/null' EXIT

# The rows go from the database to the sandbox by reference, and the sandbox never gets the login.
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
