include tests/unit/unit.mk tests/fuzz/fuzz.mk
