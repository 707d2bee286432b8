name: nanguard
