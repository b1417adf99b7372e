"""Model versions, their listings and their aliases."""
