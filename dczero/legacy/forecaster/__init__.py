"""The `default` agent of format 2, whose weights fit none of today's networks. It can only act.

It is frozen: it has its own layers, so no change to today's can change how an old run plays.
"""
