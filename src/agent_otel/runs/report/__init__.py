"""Reduces many turns to one report. Pure: no clock, file or setting is consulted."""
