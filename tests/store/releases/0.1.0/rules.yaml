verified_date: "2026-12-25"
title:
  max_chars: 10
tags:
  count: 2
  allow_duplicates: false
