"""Problems as users state them."""
