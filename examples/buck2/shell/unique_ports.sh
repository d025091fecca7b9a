#!/bin/sh
test -z "$(sort "$1" | uniq -d)"
