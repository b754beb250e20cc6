#!/bin/sh
# Usage: embed.sh PAGE STYLE SCRIPT...
# Prints C for the page with its style and scripts inside, and their hashes in its security policy.
set -eu

page=$1
style=$(cat "$2")
shift 2

# A page that is one file cannot import modules, so they become one. Each import is one line.
script=$(sed -e '/^import /d' -e 's/^export //' "$@")

# An element's text begins with the line feed after its tag.
hash_of() {
    printf '\n%s\n' "$1" | sha256sum | cut -c 1-64 | tr a-f A-F | basenc -d --base16 | base64
}

style_hash=$(hash_of "$style")
script_hash=$(hash_of "$script")
: "${script_hash:?cannot be made without sha256sum, basenc and base64, from coreutils 8.31 or later}"

echo 'const unsigned char html_page[] = {'
sed -e "s|@STYLE_HASH@|$style_hash|" -e "s|@SCRIPT_HASH@|$script_hash|" "$page" |
    while IFS= read -r line; do
        printf '%s\n' "$line"
        case $line in
        '<style>') printf '%s\n' "$style" ;;
        '<script type="module">') printf '%s\n' "$script" ;;
        esac
    done | od -An -v -tu1 | sed 's/[0-9][0-9]*/&,/g'
echo '0};'
